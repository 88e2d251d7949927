# The same without a GPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up
services:
  meow:
    environment:
      MEOW_DEVICE: cpu
    deploy: !reset null
