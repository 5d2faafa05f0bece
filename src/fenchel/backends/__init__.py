"""One small adapter per framework: it runs routines and attaches derivatives, and knows no structure."""
