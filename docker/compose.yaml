# Serves ./wheelhouse of the checkout, read-only: docker compose -f docker/compose.yaml up
services:
  index:
    build:
      context: ..
      dockerfile: docker/builder.Dockerfile
      args:
        BASE: ${BASE:-debian:bookworm-slim}
    entrypoint: [blackwheel, index, serve, --index, /wheelhouse, --host, 0.0.0.0]
    ports:
      - ${INDEX_ADDRESS:-127.0.0.1}:8000:8000
    volumes:
      - ${WHEELHOUSE:-../wheelhouse}:/wheelhouse:ro
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
