"""How array programs are run: precision, devices, compilation and chunks. Nothing here knows statistics."""
