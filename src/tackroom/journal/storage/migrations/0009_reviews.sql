-- Reviews.
SELECT 1;
