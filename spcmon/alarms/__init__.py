"""The life of an alarm in the hands of operators, after ISA-18.2."""
