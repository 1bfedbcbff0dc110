# Im-Tex without the ego frame's texture, so its capture needs no ego stream.
extends: avatar
module:
  model: {ego: none}
data: {ego: false}
