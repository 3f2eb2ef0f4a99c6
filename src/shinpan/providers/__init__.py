"""One file per wire protocol, and the embedded model."""
