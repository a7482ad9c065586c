"""What a metric's name says about it, and how `gate.metric` names one."""

import re

LOSSES = frozenset({"loss", "cost", "nll", "logloss", "mlogloss"})
VALIDATION_WORDS = ("val", "valid", "validation", "dev", "eval", "evaluation", "test")
"""The words that mark a validation figure. The gate prefers the earlier ones."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


LOWER_IS_BETTER = LOSSES | word_set(
    "ppl perplexity bpc bpb error err merror mse rmse rmsle mae mape wer cer ter fid lpips eer "
    "crossentropy inertia"
)
HIGHER_IS_BETTER = word_set(
    "accuracy acc top1 top5 f1 precision prec recall auc auroc auprc aucpr map ap iou miou dice "
    "bleu chrf rouge rouge1 rouge2 rougel meteor psnr ssim r2 mcc ndcg mrr em pearson spearman "
    "reward silhouette"
)


def higher_is_better(name: str) -> bool | None:
    """Return which way a metric improves, or None if its name does not say."""
    parts = re.findall(r"[^\W_]+", name.lower())
    words = {word for part in parts for word in (part, part.rstrip("0123456789"))}
    if not words.isdisjoint(LOWER_IS_BETTER):  # this comes first for `dice_loss` and `top1_error`
        return False
    return None if words.isdisjoint(HIGHER_IS_BETTER) else True


def split_direction(text: str) -> tuple[str, bool | None]:
    """Read `NAME`, `max:NAME` or `min:NAME`, as the name and whether higher is better."""
    if text[:4] in ("max:", "min:"):
        return text[4:], text[:4] == "max:"
    return text, None


def unknown_direction(name: str, key: str = "gate.metric") -> str:
    """Return the message that asks the user which way a metric improves."""
    return (
        f"{key}={name}: gputui does not know which way this is better. Use "
        f"{key}=max:{name} if higher is better, or {key}=min:{name} if lower is"
    )
