// Package trust computes the desired content of each caBundle and selects the certificate that a
// replica serves, so that a CA rotation fails no call from an API server. It does no I/O and reads
// no clock: the controller passes in the observed state and the current time, and receives a
// result, its reason, and the time at which to requeue.
//
// The package uses these terms:
//
//   - A target is a webhook configuration, CRD or APIService whose clientConfig refers to this
//     server. Its caBundle, or bundle, contains the root certificates that an API server trusts
//     for those calls. A ConfigMap with the roots for other clients can be a target too.
//   - A key pair is a certificate chain and its private key. A candidate is a key pair that the
//     certificate source currently provides.
//   - The managed Secret is the Secret in which the replicas share their self-signed CA, key pair
//     and revocations.
//   - The settle period is the maximum time that an API server takes to observe a change to a
//     target. [config.Timing] contains it and every period derived from it.
//
// # Rotation
//
// With the default settings, a rotation of the self-signed CA takes these steps:
//
//   - One replica stores a new CA, a new leaf, and a cross-certificate in which the old CA signs the new one.
//   - Every replica switches immediately, because that chain also verifies against the old root.
//   - One replica adds the new root to each bundle.
//   - After 5 minutes a replica schedules the removal of the old root, which is pruned 50 minutes later.
//
// Without a cross-certificate, as after a change of source, the order is reversed: the new root is
// added first, and the replicas switch one settle period later.
//
// # Invariants
//
// Each replica runs its own controller. There is no leader election, and any controller may act on
// a stale cache. Each controller maintains the following invariants independently. Together they
// guarantee that no call fails TLS verification.
//
//  1. A bundle is in use while a target contains it, and for one settle period after it is
//     replaced, because an API server may still have the previous version cached. [History] tracks
//     the bundles in use.
//
//  2. A replica switches to a new key pair only if every bundle in use that accepts the served key
//     pair also accepts the new one. The only exceptions apply when the served key pair is already
//     failing or about to fail: it is expired, revoked or about to expire, or a current bundle
//     rejects it while all current bundles accept the new one. [Verifier.SelectCertificate]
//     enforces this.
//
//  3. A write to a bundle adds the roots that the writing replica uses and preserves all other
//     roots, so replicas with different desired states do not revert each other's writes.
//     [Planner] enforces this. A root is pruned only if it has expired, if it is revoked, if the
//     bundle would otherwise exceed the [Limits], or if its scheduled removal is due. A replica
//     schedules the removal of a root that it does not use by listing the root and a deadline in
//     the target's hookcert.io/unused-roots annotation. Any replica that uses the root cancels the
//     removal by deleting that entry. The bundle that would remain after all scheduled removals
//     also counts as in use, so invariant 2 blocks a switch to a root that is about to be pruned.
//
//  4. A self-signed root is stored in the managed Secret before it is added to any bundle, and
//     every write to a target is conditional on the target's resourceVersion. Before it writes a
//     bundle, a controller reads the Secret from the API server, so the order is always: read the
//     target, read the Secret, write the target. The controller therefore knows every root and
//     every revocation that a successful write can affect. This invariant does not cover the short-
//     lived root that a replica generates in memory, or a replica that RBAC does not permit to read
//     the Secret.
//
//  5. A revocation takes effect two settle periods after it is stored: one for the new root to
//     reach every API server, and one for every replica to switch to it. From then on, no replica
//     adds the revoked root to any bundle.
//
// Calls can still fail if an external writer violates these conditions, for example by overwriting
// a caBundle. [Verifier.EvaluateTarget] detects that, and computes the single status that a replica
// reports for each target.
package trust
