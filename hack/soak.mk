.PHONY: soak
soak: control-plane ## Run 10,000 simulated histories, then 100 CA rotations and 100,000 calls with faults.
	go test -count 1 -timeout 1h -v -run RandomHistories ./internal/simulation -seeds 10000
	cd test && go test -count 1 -timeout 70m -v -run Soak ./faults -rotations 100 -calls 100000 -pause 5ms
