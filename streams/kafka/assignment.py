"""Which replica owns each shard, and which follow it. The group's leader works it out from what the members say.

As in Kafka Streams, a shard moves only to a replica that has caught up with it, unless it has lost its owner. Shards
are known here by their state topics.
"""

from collections import Counter
from collections.abc import Mapping

import msgspec


class Offer(msgspec.Struct):
    """What a member says as it joins."""

    standbys: dict[str, int]  # for each shard that it can run: how many followers that should have
    needs: list[str] = []  # those that it must follow even beyond that number
    owns: list[str] = []
    follows: list[str] = []
    has_caught_up: list[str] = []  # among those


class Duties(msgspec.Struct):
    """What a member is told."""

    owns: list[str] = []
    follows: list[str] = []
    followed: list[str] = []  # of those that it owns or gives up, the ones that another member follows
    awaited: list[str] = []  # it joins again once it has caught up with one of these, and will then get it


def assign(offers: Mapping[str, Offer]) -> dict[str, Duties]:
    members = sorted(offers)
    shards = sorted({shard for offer in offers.values() for shard in offer.standbys})
    able = {shard: [member for member in members if shard in offers[member].standbys] for shard in shards}

    def unreadiness(shard: str, member: str) -> int:
        offer = offers[member]
        return 0 if shard in offer.has_caught_up or shard in offer.owns else 1 if shard in offer.follows else 2

    # 1. An owner stays. Of two that claim a shard, one has been away, so both must let it go first.
    claims = {shard: [member for member in able[shard] if shard in offers[member].owns] for shard in shards}
    owners = {shard: claimants[0] for shard, claimants in claims.items() if claimants}
    load = Counter(owners.values())

    # 2. A shard with no owner goes to whoever can serve it soonest.
    for shard in sorted(set(shards) - owners.keys(), key=lambda shard: (len(able[shard]), shard)):
        owners[shard] = min(able[shard], key=lambda member: (unreadiness(shard, member), load[member]))
        load[owners[shard]] += 1

    # 3. Shards are to move until no member has two more than another that could take one.
    heirs: dict[str, str] = {}
    while moves := [
        (load[member] - load[owner], unreadiness(shard, member), shard, member)
        for shard, owner in owners.items()
        for member in able[shard]
        if shard not in heirs and load[member] + 1 < load[owner]
    ]:
        *_, shard, heirs[shard] = min(moves)
        load.update({owners[shard]: -1, heirs[shard]: 1})

    # 4. An owner gives a shard up once its heir has caught up. The round that this sets off gives it to the heir.
    duties, following = {member: Duties() for member in members}, Counter[str]()
    for shard in shards:
        heir, owner = heirs.get(shard), owners[shard]
        is_moving = bool(claims[shard]) and (len(claims[shard]) > 1 or (heir and not unreadiness(shard, heir)))
        others = [member for member in able[shard] if member != heir and (is_moving or member != owner)]
        others.sort(key=lambda member: (unreadiness(shard, member), following[member] + load[member]))
        standbys = offers[owner].standbys[shard]
        followers = {*others[:standbys], *(member for member in others if shard in offers[member].needs)}
        if not is_moving:
            duties[owner].owns.append(shard)
        if heir:
            followers.add(heir)
            duties[heir].awaited += [] if is_moving else [shard]
        following.update(followers)
        for member in members:
            duties[member].follows += [shard] * (member in followers)
            duties[member].followed += [shard] * bool(followers - {member} and member == owner)
    return duties
