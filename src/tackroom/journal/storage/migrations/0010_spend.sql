-- Spend.
SELECT 1;
