"""The rules about a model: its test, its use on other records, and the scores that it issued."""

from heartline.common.rules.register import CAUTION, NOTE, rule

SURVIVORS_ONLY = rule(
    "survivors-only",
    CAUTION,
    "The training records hold no deaths, so the risk is that of patients who survive. If those who died were left "
    "out, it can be far from the risk of everyone.",
)
SHORTER_HORIZON = rule(
    "shorter-horizon",
    CAUTION,
    "Too few patients can be followed for the whole horizon, so every figure is for the risk within {days:,} days. The "
    "risk for the rest of the horizon is not tested.",
)
TRAINING_PATIENTS = rule(
    "training-patients",
    CAUTION,
    "By their ids, these records include patients that the model was trained on, so the figures flatter it.",
    "On the test split alone, which it never saw, AUROC is {unseen_auc}.",
)
FEW_OUTCOMES = rule(
    "few-outcomes",
    CAUTION,
    "Few of the tested patients had the outcome, so every figure is uncertain. Go by the intervals.",
)
MAY_OVERFIT = rule(
    "may-overfit",
    CAUTION,
    "The model may be overfitted. Riley's sample-size criteria ask for about {needed:count} training patients with the "
    "outcome, and it had fewer.",
)
CODED_ONCE = rule(
    "coded-once",
    CAUTION,
    "About {share:.0%} of the patients with the outcome have it coded once and never again, though they were seen. If "
    "those are rule-out codes, the risks are too high: see `confirm_within_days`.",
)
RISKS_TOO_LOW = rule("subgroup-too-low", CAUTION, "Its risks are too low for {which}: {groups:titles}.")
RISKS_TOO_HIGH = rule("subgroup-too-high", CAUTION, "Its risks are too high for {which}: {groups:titles}.")
RANKS_POORLY = rule("subgroup-ranking", CAUTION, "It hardly tells patients apart within {which}: {groups:titles}.")
FINDS_FEWER = rule("subgroup-sensitivity", CAUTION, "It finds far fewer of the outcomes in {which}: {groups:titles}.")
FLAGS_EVERYONE = rule("subgroup-specificity", CAUTION, "It flags nearly everyone in {which}: {groups:titles}.")
LEVEL_UNCERTAIN = rule("level-uncertain", CAUTION, "So few patients had the outcome that the new level is uncertain.")

# A model on other records.

CODES_UNRECORDED = rule(
    "codes-unrecorded",
    CAUTION,
    "None of these patients has any record of {codes:titles}, which the model uses. If the records code that in "
    "another way, the risks are wrong.",
)
INPUTS_DRIFT = rule(
    "inputs-drift", CAUTION, "These inputs are distributed very differently than in training: {inputs:titles}."
)
RISKS_DRIFT = rule("risks-drift", CAUTION, "The risks are distributed very differently than in training.")
RECORDS_END_EARLIER = rule(
    "records-end-earlier",
    CAUTION,
    "The records end on {day}. They may lack deaths, diagnoses and readings since then.",
)
NO_PROFILE = rule(
    "no-profile",
    CAUTION,
    "This model has no profile of its training records. If those began on a set day, records from before it can give "
    "another risk here than in a whole export. Train the model again.",
)

# Scores that were issued earlier.

SCORES_LEFT_OUT = rule(
    "scores-left-out",
    CAUTION,
    "{lost:count} of the {scores:count} scores are left out: their patients are not in the records, or were not "
    "eligible, followed and at risk on that day. quality.json counts rows by rule, under `flow`.",
)
SCORES_CENSORED = rule(
    "scores-censored",
    NOTE,
    "{scores:count} scores cannot be followed for {horizon}, since the records end or the patient left. Those who left "
    "are made up for by weights.",
)
SCORES_MERGED = rule(
    "scores-merged",
    CAUTION,
    "Where a patient has several scores for one day, the latest counts, and those of the same time are averaged. That "
    "leaves {scores:count} fewer. If they are of different lists, give each list's day in a column `as_of`.",
)
SCORES_HAVE_LABELS = rule(
    "scores-have-labels",
    CAUTION,
    "The outcomes are the scores' own `boolean_value`, and not the records'. Remove that column to use those.",
)
SCORES_IN_POINTS = rule(
    "scores-in-points",
    CAUTION,
    "The scores are points and not risks, so calibration is not tested.",
)
HORIZON_NOT_PASSED = rule(
    "horizon-not-passed", CAUTION, "The horizon has not passed yet, so every figure is for its first {days:,} days."
)
ISSUED_AFTER_INDEX = rule(
    "issued-after-index",
    CAUTION,
    "The lists were made after their patients' index dates, so each score is judged on the days that remained. Those "
    "days alone would rank patients, so AUROC and the slope compare only patients with about as much time left.",
)
RISKS_SCALED = rule(
    "risks-scaled",
    CAUTION,
    "The risks were for more days than are judged, so each was scaled down. Calibration depends on that.",
    "{by_records:if}The hazard's course over the horizon was taken from these records.",
    "{is_constant:if}The hazard was taken to be constant.",
)
