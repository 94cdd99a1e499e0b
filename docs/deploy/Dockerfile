# From the repository's root: docker build -f docs/deploy/Dockerfile -t lastcall .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN make build VERSION=$VERSION

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/lastcall /lastcall
USER 65532:65532
ENV APP_ENV=production
EXPOSE 8080
HEALTHCHECK CMD ["/lastcall", "health"]
# No shell: the binary is PID 1, and gets the signal.
ENTRYPOINT ["/lastcall"]
