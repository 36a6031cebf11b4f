"""Write a made-up table with a row for each hospital stay, for the how-to pages.

python make_table.py FILE
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

STAYS = 2000
random = np.random.default_rng(0)
stays = pd.DataFrame(
    {
        "mrn": [f"P{number:04}" for number in random.integers(0, 1500, STAYS)],
        "age": random.integers(40, 95, STAYS),
        "ward": random.choice(["cardiology", "medicine", "surgery"], STAYS),
        "creatinine": random.lognormal(0, 0.35, STAYS).round(2),
        "dx1": random.choice(["I50.9", "J44.1", "J18.9", "K35.80"], STAYS),
        "dx2": random.choice(["E11.9", "I10", "N18.4", ""], STAYS),
    }
)
log_odds = -2.3 + 0.02 * (stays.age - 65) + 1.6 * np.log(stays.creatinine) - 0.6 * (stays.ward == "surgery")
log_odds += 1.0 * (stays.dx1 == "I50.9") + 0.7 * (stays.dx2 == "N18.4")
stays["readmitted"] = np.where(random.random(STAYS) < expit(log_odds), "yes", "no")
stays["follow_up_calls"] = random.poisson(np.where(stays.readmitted == "yes", 2, 1))  # made after the discharge
stays["creatinine"] = stays.creatinine.where(random.random(STAYS) > 0.1)
stays.to_csv(sys.argv[1], index=False, na_rep="?")
