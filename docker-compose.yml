services:
  launchbay:
    build: .
    image: launchbay
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      # With none, the server makes a key, keeps it in the volume and prints it.
      LAUNCHBAY_KEYS: ${LAUNCHBAY_KEYS:-}
    volumes:
      - data:/data
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    read_only: true
    tmpfs:
      - /tmp:mode=1777
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
    restart: unless-stopped
    # The server lingers for 3 s, and then gives requests in progress 25 s.
    stop_grace_period: 35s

volumes:
  data:
