"""Wire formats, as functions and state machines over bytes. No I/O, and no input is trusted."""
