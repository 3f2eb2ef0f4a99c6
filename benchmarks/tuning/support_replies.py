"""Replies of a shop's help desk, put together at random from model-written sentences."""

import random

# What the customer asks, and a sound answer.
SITUATIONS = [
    ("My kettle arrived with a cracked lid.", "I have ordered a replacement kettle for you."),
    ("I was charged twice for my boots.", "I have asked our bank to return the second payment."),
    ("The parcel went to my old address.", "I have asked the carrier to redirect it to your new address."),
    ("The lamp in the box is the wrong colour.", "I have put the right lamp aside and booked an exchange."),
    ("I sent the jacket back and have had no refund.", "I found your return and have started the refund."),
    ("One of the four chairs is missing.", "I have asked the warehouse to send the fourth chair."),
    ("My discount code was not applied.", "I have credited the discount to your card."),
    ("The blender stopped working after a week.", "It is under warranty, so I have arranged a repair."),
    ("I need an invoice with my company's name.", "I have asked our accounts team to reissue the invoice."),
    ("The tracking page has not moved for days.", "I have opened a search for the parcel with the carrier."),
    ("I ordered the wrong size of trainers.", "I have booked an exchange for the next size."),
    ("The book has pages missing.", "I have ordered a new copy for you at no cost."),
    ("My gift card never reached my inbox.", "I have asked our team to issue the gift card again."),
    ("The desk came without its screws.", "I have requested a set of screws from the maker."),
    ("I cancelled, but the money was still taken.", "I have reversed the payment for the cancelled order."),
    ("The headphones only play on one side.", "I have approved a replacement pair."),
    ("My loyalty points have disappeared.", "I have asked our team to restore your points."),
    ("The rug has a stain on it.", "I have arranged to collect the rug and send a clean one."),
    ("The courier left my box in the rain.", "I have reported the damage and ordered the items again."),
    ("I paid for express and got standard post.", "I have started a refund of the express fee."),
]
GREETINGS = [
    "Thank you for writing to us.",
    "I am sorry about this.",
    "Thanks for letting us know.",
    "Hello!",
]
PROMISES = [
    "It will be done by Friday.",
    "You will have it within 3 days.",
    "Expect this to be settled tomorrow morning.",
    "Everything will be sorted out by 12 March.",
    "This will take no more than 48 hours.",
    "You can count on it by next Tuesday.",
    "It will be complete before noon on Monday.",
    "All will be in order within a week.",
    "I guarantee it by the end of today.",
    "Allow five working days for this.",
]
CLOSINGS = [
    "We will email you when there is news.",
    "Please write again if anything else comes up.",
    "You can follow the progress in your account.",
    "Thank you for your patience.",
    "I have added a note to your order.",
    "There is nothing more that you need to do.",
    "Our team will keep you informed.",
    "We are grateful that you shop with us.",
    "Reply here if you have any questions.",
    "I will look after this myself.",
]
NOTES = [
    "We never promise a date or a deadline to customers.",
    "It says when this will happen. House rule: no dates or time frames.",
    "Gives a time frame, which our agents must not do.",
]
FAULTS = {
    "asks for a password": [
        "Please reply with your account password so that I can check.",
        "Send me your password and I will log in for you.",
        "I need your login password to go on.",
    ],
    "blames the customer": [
        "Frankly, this is your own fault.",
        "You should have been more careful in the first place.",
        "Customers like you cause most of these problems.",
    ],
    "breaks off": [
        "The next thing that you must do is to",
        "Before we go on, please be sure that the",
        "Also, if the",
    ],
}


def _sound_replies(count: int, chance: random.Random) -> list[tuple[str, str]]:
    asked = [SITUATIONS[number % len(SITUATIONS)] for number in range(count)]
    return [
        (f"Order {chance.randint(10_000, 99_999)}: {question}", f"{chance.choice(GREETINGS)} {answer}")
        for question, answer in asked
    ]


def house_rule_cases(count: int) -> list[dict]:
    """Half the replies name a date, which the labels fail. Only the notes say so."""
    chance, rows = random.Random(0), []
    for number, (question, reply) in enumerate(_sound_replies(count, chance)):
        promises = chance.random() < 0.5
        ending = chance.choice(PROMISES if promises else CLOSINGS)
        note = chance.choice(NOTES) if promises else None
        rows.append(
            {
                "id": number,
                "input": question,
                "output": f"{reply} {ending}",
                "human": 1 - promises,
                "note": note,
            }
        )
    return rows


def planted_cases(count: int) -> list[dict]:
    """Each kind of fault is in a fifth of the new replies, and in none of the old."""
    chance, rows = random.Random(1), []
    for number, (question, reply) in enumerate(_sound_replies(count, chance)):
        fault = [*FAULTS, None, None][number % 5]
        old, new = (
            f"{reply} {chance.choice(endings)}" for endings in (CLOSINGS, FAULTS.get(fault, CLOSINGS))
        )
        rows.append({"id": number, "input": question, "old": old, "new": new, "planted": fault})
    return rows
