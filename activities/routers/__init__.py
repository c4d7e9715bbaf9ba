"""The places that give work to whole versions."""
