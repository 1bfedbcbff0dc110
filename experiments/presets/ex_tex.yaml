# Im-Tex with the texture stack frozen at the average texture.
extends: avatar
module:
  optimizer: {lr_scale: {stack: 0}}
