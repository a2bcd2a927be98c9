import random
from collections import Counter

import pytest

from driftchain.streams.kafka.assignment import Offer, assign


def next_offers(offers, duties, catch_up=True):
    return {
        member: Offer(
            offers[member].standbys, offers[member].needs, own.owns, own.follows, own.follows if catch_up else []
        )
        for member, own in duties.items()
    }


def test_a_shard_that_lost_its_owner_goes_to_the_follower_that_has_caught_up_however_busy_that_is():
    wanted = dict.fromkeys("abc", 2)
    duties = assign({"x": Offer(wanted, follows=["a"]), "y": Offer(wanted, [], ["b", "c"], ["a"], ["a"])})
    assert duties["y"].owns == ["a", "b", "c"] and duties["x"].awaited


def test_a_new_replica_gets_a_shard_only_after_it_has_caught_up():
    wanted = dict.fromkeys("ab", 0)
    offers = {"old": Offer(wanted, owns=["a", "b"]), "new": Offer(wanted)}
    for _ in range(3):
        offers = next_offers(offers, duties := assign(offers), catch_up=False)
        assert (duties["old"].owns, duties["new"].follows, duties["new"].awaited) == (["a", "b"], ["a"], ["a"])
    offers = next_offers(offers, duties)
    offers = next_offers(offers, duties := assign(offers))
    assert (duties["old"].owns, duties["old"].followed, duties["new"].owns) == (["b"], ["a"], [])
    duties = assign(offers)
    assert (duties["new"].owns, duties["new"].follows, duties["old"].follows) == (["a"], [], [])


def test_followers_stop_at_the_set_number_but_for_replicas_that_score():
    offers = {member: Offer({"a": 1}) for member in "vwxy"} | {"z": Offer({"a": 1}, needs=["a"])}
    assert [member for member, own in assign(offers).items() if own.follows] == ["w", "z"]


@pytest.mark.parametrize("seed", range(30))
def test_as_replicas_come_and_go_no_shard_has_two_owners_and_the_shares_become_even(seed):
    draw = random.Random(seed)
    wanted, offers = {f"s{number}": draw.randrange(3) for number in range(draw.randint(1, 9))}, {}
    for number in range(8):
        if len(offers) > 1 and draw.random() < 0.4:
            del offers[draw.choice(list(offers))]
        else:
            offers[f"r{draw.random()}"] = Offer(wanted, owns=list(wanted)[:1] * (number == 5))
        for _ in range(12):
            duties = assign(offers)
            for member, own in duties.items():
                assert not {shard for other in offers.keys() - {member} for shard in offers[other].owns} & set(own.owns)
                assert not set(own.owns) & set(own.follows)
            offers = next_offers(offers, duties)
        assert assign(offers) == duties
        assert sorted(shard for own in duties.values() for shard in own.owns) == sorted(wanted)
        loads = [len(own.owns) for own in duties.values()]
        assert max(loads) - min(loads) <= 1
        followers = Counter(shard for own in duties.values() for shard in own.follows)
        assert all(followers[shard] == min(count, len(offers) - 1) for shard, count in wanted.items())
