"""The tuned constants of pattern recognition.

A step is one of the 32 levels of a feature's thermometer code. Sigma is the channel's normal
standard deviation.
"""

# Naming. These were set on simulated faults, and on faults planted in public plant records.

# Features. The built-in templates must be trained again after a change to one of these.
NORMAL_SQUARE_CAP = 12.0  # sigma²: the most that a reading which passed as normal adds to an onset
NOISE_CHANGE_PENALTY = 2.0  # nats: paid by a fit that needs the noise to have grown as well
FEWEST_FOR_WAVE = 6  # readings: a shorter window has no wave or shape
WAVE_REACH = 28  # readings: a wave is sought in so many too, if the onset seems more recent
FEWEST_FOR_MISFIT = 12  # readings: a shorter window shows no structure beyond a fit
CHANCE = 2.0  # standard errors: structure up to this is put down to chance
LEAST_LEVEL_VARIANCE = 0.2  # sigma²: around each of two levels, or one quiet level would do

# The search.
CHOICE_GAIN = 31.0  # ART1's L: the higher, the more a narrow template is preferred to a wide one
CLOSE_CALL = 4.0  # steps: a second pattern this near the winner is reported, and rechecked soon

# When an episode is looked at, and when its name settles.
SLOW_LOOKS = 0.3  # of a window's age: the wait for the next look, when its name is clear
FAST_LOOKS = 0.04  # of a window's age: the wait when its name is in doubt
DOUBTFUL = 50.0  # nats: with less evidence of a change, any name is in doubt
SETTLING_AGE = 96  # readings: an older fault is renamed only if it is faint, slow or site-named
FAINT = 6.0  # sigma²: a fault with a lower mean square takes longer than that to show its shape
LOCAL_READINGS = 24  # readings: the latest ones, which stand for a fault when its end is sought
ENDED = 3.0  # nats: evidence that a fault has ended, from which looks are suspended
RESIDUE = 0.25  # of a fault's size: what ordinary behaviour may still show after it has ended
DWARFING = 10.0  # times a young fault's size: a reading this far out is the onset of the real one
LONGEST_PAUSE = 64  # readings: a fault that seems to have ended for so long keeps its name

# A site's categories.
VIGILANCE = 0.84  # the default share of its shape bits that a window must have in a formed category
MATURE = 64  # readings: how long a new pattern must last before it joins or founds a category
GROWTH = 0.65  # of the width that vigilance allows: the most that one window may add to a template
IRREGULAR = 2.0  # times that width: allowed to a shape that does not repeat, and so varies more
REPEATING = 0.55  # autocorrelation at the period, from which a shape is taken to repeat
TAUGHT_SLACK = 24  # steps: how far outside its examples a taught template resonates
TAUGHT_GROUPING = 0.72  # the vigilance at which the examples of one name share a template
MERGE_VIGILANCE = 0.9  # the vigilance of the pass that suggests which categories to merge
AGE_MARGIN = 1.3  # times: how much younger or older than its examples a template's window may be

# Harmless categories.
HARMLESS_INTERVAL = 8  # readings between looks, while a site has any harmless category
GRACE = 24  # readings for which a fault no larger than a harmless pattern may yet become it
CLEAR_CHANGE = 8.0  # nats: evidence from which what follows a harmless pattern is a fault
SIZE_SLACK = 5  # steps: how far a harmless pattern's size may lie outside that of its examples
PEAK_SLACK = 2  # steps: how far its highest and lowest readings may exceed theirs
RECENT_SLACK = 3  # steps: how far its level and spread may stray before its shape is clear
HEAVY_TAILED = 4.5  # kurtosis, from which scatter may be part of an irregular pattern
