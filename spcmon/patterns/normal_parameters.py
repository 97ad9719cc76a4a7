"""The tuned constants of the learned normal."""

# --- History --------------------------------------------------------------------------------------
BLOCK_SHARE = 0.65  # of a budget period: the length that a block of history grows to
LEAD_IN = 64  # readings that are held back from learning, as they may be the start of a fault
START_UP = 1000  # readings in which one earlier alarm makes a pattern recurring, and no level far
WARM_UP = 120  # first readings, which are forgotten once enough others have come
SHORTEST_CONSTANT = 100  # equal readings from which any change is an alarm

# --- The margin, as a factor on the most that a magnitude usually reaches -------------------------
MARGIN = 1.2  # with a full history whose blocks all reach as far
MARGIN_FOR_VARIETY = 0.4  # the power of the ratio between a high and a low block
MARGIN_FOR_YOUTH = 0.04  # the power of how many times too short the history is
MARGIN_FOR_BOTH = 0.09  # the weight of the product of the two
WIDEST_MARGIN = 2.6  # from those four together
FIRST_POINTS = 170.0  # readings of history at which the margin is still doubled
FEW_WINDOWS = 3.5  # window lengths of history at which the margin is still doubled
MARGIN_FOR_WANDER = 1.0  # more for a level whose range is all slow movement, and varies
QUIET_MARGIN = 1.4  # more for less scatter than usual, which is common and seldom urgent
MARGINAL_GROWTH = 0.8  # of the margin, by which an alarm that only just passed it extends its block
STANDING_MARGIN = 0.25  # of the margin, which is enough to keep a standing alarm standing

# --- The least limits -----------------------------------------------------------------------------
LEAST_CHANGE = 0.4  # in mean steps between readings: no real sensor holds more still
LEAST_GAUGE_STEPS = 1.2  # in steps of a coarse gauge
SHORTEST_STUCK_RUN = 8  # equal readings
LEAST_QUIET = 0.9  # 0.9 is a scatter of 1 / 1.9 times the usual
LEAST_MISMATCH = 7  # bits by which two windows in a row must lie outside every operating state
WAVE_CLIP = 2.4  # mean steps at which the resonators' input is cut, so that spikes do not ring
STATE_VIGILANCE = 0.82  # a state spans a third of the usual range, and 7 times in scatter
STEADY_CHANGE = 3.0  # the most that means of a steady channel move; white noise has 1.5
STEADY_STEP = 6.5  # its largest usual step, in mean steps; normal noise has 5
STEADY_GRACE = 64  # readings for which the sums go on after that, as a fault may be starting
STEADY_SHARE_OF_BUDGET = 0.5  # which the cumulative sums get on a learning channel

# --- Episodes -------------------------------------------------------------------------------------
PATIENCE = 14  # calm readings that end an episode, beyond one and a half times its own pace
SETTLING = 32  # readings after an alarm or a step back in which no further fault is raised
FURTHER_FAULT = 2.6  # times what the standing fault shows
SHORTEST_STAND = 64  # readings before a lasting change can be taken as normal
STEADY_SHARE = 0.4  # of a change: a block that stayed below it counts as steady
FAR_OUTSIDE = (0.5, 2.0)  # usual ranges beyond the range: with a full history, and with a short one
RECURRENCE_VIGILANCE = 0.3  # the share of failing features that two like episodes have in common
RECURRENCE_PERIODS = 2.0  # budget periods within which like episodes make a pattern recurring
