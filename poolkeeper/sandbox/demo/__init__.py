"""`poolkeeper demo`: a pool of real worker processes, put through its life."""
