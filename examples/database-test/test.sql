INSERT INTO accounts VALUES ('ada', 1000), ('grace', 0);

DO $$ BEGIN
    CALL transfer('ada', 'grace', 300);
    ASSERT (SELECT array_agg(cents ORDER BY name) FROM accounts) = '{700, 300}', 'the balances are wrong';
END $$;
\echo a transfer moves money

DO $$ BEGIN
    CALL transfer('ada', 'grace', 701);
    RAISE 'the overdraft went through';
EXCEPTION WHEN check_violation THEN
    NULL;
END $$;
\echo an overdraft is refused
