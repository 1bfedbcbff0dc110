up: z
units: cm
joints:
  left_knee: LeftLeg
