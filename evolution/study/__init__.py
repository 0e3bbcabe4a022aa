"""Studies, which repeat independent runs of several conditions and compare them statistically."""
