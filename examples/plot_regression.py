"""
Regression in mass space
========================

``MassSpaceTransformer`` maps a raw data frame to features with which a linear model can fit
nonlinear effects. Here the rent is logarithmic in the area, is lowest for buildings of medium age,
and depends on the district. Some ages are missing.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import PredictionErrorDisplay
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from massest import MassSpaceTransformer

rng = np.random.default_rng(0)
n_samples = 1200
apartments = pd.DataFrame(
    {
        "area": rng.lognormal(4.2, 0.5, n_samples),
        "age": rng.uniform(0, 120, n_samples),
        "district": rng.choice(["harbor", "hill", "station"], n_samples),
    }
)
rent = apartments.eval("400 * log(area) + (age - 60) ** 2 / 6 + 200 * (district == 'hill')")
rent += rng.normal(0, 40, n_samples)
apartments.loc[rng.random(n_samples) < 0.02, "age"] = np.nan
X_train, X_test, y_train, y_test = train_test_split(apartments, rent, random_state=0)

preprocessors = {
    "Raw columns": make_column_transformer(
        (OneHotEncoder(), ["district"]), remainder=SimpleImputer()
    ),
    "Mass space": MassSpaceTransformer(random_state=0),
}
_, axes = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
for ax, (name, preprocessor) in zip(axes, preprocessors.items(), strict=True):
    model = make_pipeline(preprocessor, RidgeCV(np.logspace(-1, 5, 7))).fit(X_train, y_train)
    PredictionErrorDisplay.from_estimator(
        model, X_test, y_test, kind="actual_vs_predicted", scatter_kwargs={"s": 8}, ax=ax
    )
    ax.set_title(f"{name}: R² = {model.score(X_test, y_test):.2f}")
