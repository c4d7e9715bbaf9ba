"""`poolkeeper demo`: runs a pool of real worker processes, and checks the operator's promises."""
