# A shop made its support bot's prompt friendlier. Are the answers still right?
# The cases are model-written. In about half of them, the new prompt says yes against the shop's policy.
name: demo
data: cases.csv
systems: {old: old, new: new}
baseline: old
method: score
criteria:
  - name: accuracy
    description: The output agrees with the reference.
judge: "local-int8:"
