package reconcile

// Event records a completed action. It is logged, and for some actions also counted and
// emitted as a Kubernetes Event.
type Event struct {
	Action  Action
	Object  string
	Message string
}

// Action is the kind of an Event. It is the reason of the Kubernetes Event, if one is emitted.
type Action string

// The actions of a controller.
const (
	Issued     Action = "Issued"
	Renewed    Action = "Renewed"
	Rotated    Action = "Rotated"
	Revoked    Action = "Revoked"
	Restored   Action = "Restored"
	Loaded     Action = "Loaded"
	Reloaded   Action = "Reloaded"
	HandedOver Action = "HandedOver"
	Published  Action = "Published"
	Repaired   Action = "Repaired"
	Applied    Action = "Applied"
	Enforced   Action = "Enforced"
	Skipped    Action = "Skipped"
)
