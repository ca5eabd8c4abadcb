"""Wire formats, as functions and state machines over bytes. No I/O, and all input is hostile."""
