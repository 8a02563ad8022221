"""nsys's reports and rules, as queries on our tables."""
