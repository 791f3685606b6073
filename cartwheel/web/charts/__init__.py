"""The geometry of a job's charts. The templates draw it as SVG."""
