"""An independent model of the documented semantics, played against the engine on random programs."""
