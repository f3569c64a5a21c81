// Package simulation runs the production controller through seeded random histories on a fake clock. It
// contains only tests.
//
// Everything below controller.New is production code: the wiring, sources, planning, certificate selection,
// retries, patches, clocks and cryptography. The reconcile loop's scheduling, client-go's Reflector, the API
// server, the kubelet and the issuers are simulated. Each request pauses its task before it is served and
// before its response, so replicas interleave at every read and write.
//
// The simulator checks these invariants after every event:
//
//   - No call to a ready replica fails, under the conditions in docs/rotation.md.
//   - Unconditionally, a ready replica whose calls have been failing for longer than the report timeout has an
//     open problem.
//   - No replica opens a problem while only routine operations occur.
//   - Writes, new CAs, bundles, annotations, names and problems stay bounded.
//   - A generated root that no replica uses is pruned within an hour.
//
// After each round of faults, the replicas must converge, clear their problems and stop writing. A failure
// prints its seed and trace. To replay it:
//
//	go test ./internal/simulation -first=SEED -seeds=1
package simulation
