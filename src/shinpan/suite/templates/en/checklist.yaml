# Each case says what a good output does. The judge answers item by item, and code adds up the points.
criteria:
