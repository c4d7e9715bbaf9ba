"""Workers that hold no claims, and are asked whether they are busy: by a probe, or their system."""
