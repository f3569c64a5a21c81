# Build from the root of the repository:
#   docker build -f example-operator/Dockerfile -t example-operator:v0.1.0 .
FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /example-operator ./example-operator

FROM scratch
COPY --from=build /example-operator /example-operator
USER 65532:65532
ENTRYPOINT ["/example-operator"]
