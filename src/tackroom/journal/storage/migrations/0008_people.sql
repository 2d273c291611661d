-- Sign-ins and triggers.
SELECT 1;
