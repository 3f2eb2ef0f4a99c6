"""An application whose new version crashes on one question in 24."""


def old(case):
    return {"output": f"It takes {case['days']} days.", "steps": 3}


def new(case):
    if int(case["number"]) % 24 == 5:
        raise KeyError("stock")
    return {"output": f"Expect {case['days']} days.", "steps": 2 + int(case["number"]) % 2}
