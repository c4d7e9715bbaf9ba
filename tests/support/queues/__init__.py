"""Workers that know nothing of Poolkeeper, and the jobs that tests give them."""
