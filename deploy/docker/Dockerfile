# From the repository's root: docker build --file deploy/docker/Dockerfile --tag ringmq .
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && deploy/docker/make-root target/release/ringmq /image

# The binary and its C library, with no shell.
FROM scratch
COPY --from=build /image/root /
COPY --from=build --chown=10911:10911 /image/volume /
USER 10911:10911
# The default data directory is ./ringmq-data. A variable would override a configuration file.
WORKDIR /data
VOLUME /data
ENV PATH=/usr/bin RINGMQ_HTTP=127.0.0.1:5557
# The name server, the broker, the broker's VIP port, gRPC, and the controller.
EXPOSE 9876 10911 10909 8081 9878
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["ringmq", "ready"]
ENTRYPOINT ["ringmq"]
CMD ["standalone", "--namesrv-listen", "0.0.0.0:9876", "--listen", "0.0.0.0:10911", \
  "--grpc-listen", "0.0.0.0:8081", "--advertise", "127.0.0.1"]
