CREATE TABLE payments (
    payment_id bigint PRIMARY KEY,
    created timestamp NOT NULL,
    amount numeric(10, 2),
    card text,
    fraud boolean,          -- null until the outcome is known
    refund numeric(10, 2)   -- written with the outcome
);
