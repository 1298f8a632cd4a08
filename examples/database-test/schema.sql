CREATE TABLE accounts (
    name text PRIMARY KEY,
    cents bigint NOT NULL CHECK (cents >= 0)
);

CREATE PROCEDURE transfer(payer text, payee text, amount bigint) LANGUAGE sql AS $$
    UPDATE accounts SET cents = cents + amount WHERE name = payee;
    UPDATE accounts SET cents = cents - amount WHERE name = payer;
$$;
