"""The glossary's entries for survival models."""

GLOSSARY = {
    "GBDTSurvival": """
loss : {"cox", "aft"}
    Cox's proportional hazards, or accelerated failure times: see
    [survival](survival-and-distributions.md#survival).
distribution : {"normal", "logistic", "extreme"}
    That of the errors of the log of the time, for `loss="aft"`.
scale : float
    The scale of those errors. `None` learns it.
scale_ : float
    The scale of the errors, from held-out rows if the fit has any. `None` under Cox's loss.
baseline_ : dict
    What turns a risk into a survival curve: the `errors`, a `slope`, and `levels` at some `times`.
stages_ : list of dict
    The `settings` and `cv` of the first fit and of each warm start, which calibrating the curves repeats.
time_unit_ : str
    `"days"` if `y` held durations, and `None` if it held numbers.
""",
    "GBDTSurvival.predict_survival": """
times : array-like
    Any times, in the unit of those in `y`. Durations will do if that held durations.
""",
    "GBDTSurvival.to_onnx": """
times : array-like
    The times of a further output, `survival`, which is that of `predict_survival`.
""",
    "survival_curves": """
model : GBDTSurvival
    A fitted model.
y : frame, dict or structured array
    The rows' events and times, to draw Kaplan and Meier's estimate beside each curve.
by : array-like of shape (rows,)
    A label for each row. The rows of each label get one curve, their mean.
times : array-like
    Where to evaluate the curves. `None` spans the times of the fit.
""",
}
