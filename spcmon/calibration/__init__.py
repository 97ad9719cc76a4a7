"""Turns a sensor's raw readings into true values, by a curve fitted to a calibration table."""
