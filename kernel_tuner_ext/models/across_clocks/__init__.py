"""From a configuration measured at a few core and memory clocks to its time, power and energy at the others."""
