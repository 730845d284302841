"""Plain data that the other packages pass around. Each class checks itself when it is built."""
