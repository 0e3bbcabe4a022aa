"""The base layer: exceptions, atomic files, validated settings, random streams and kernel backends."""
