FREE_SHIPPING_FROM = 50


def shipping(total: float) -> float:
    return 0 if total > FREE_SHIPPING_FROM else 4.90
