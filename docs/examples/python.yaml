name: shop
source:
  kind: python
  call: "shop:rows"
  arguments: {folder: photos}
