package rollcall

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"rollcall.dev/sdk/go/internal/track"
)

// state is the tracker behind its lock. No I/O and none of the host's code runs under that lock.
type state struct {
	mutex sync.Mutex
	// tracker is nil once reporting has ended.
	tracker *track.Tracker

	log    *slog.Logger
	warned sync.Map
	wake   func()
	stop   func()
}

// update returns false if reporting has ended.
func (s *state) update(change func(*track.Tracker)) (done bool) {
	defer s.survive()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.tracker == nil {
		return false
	}
	defer func() {
		// Nobody may read what a panic has left half changed.
		if !done {
			s.end()
		}
	}()
	change(s.tracker)
	if s.tracker.HasChanges() {
		s.wake()
	}
	return true
}

// survive, when deferred, keeps a fault of ours from the host. The stream is broken off, so that rollcall says
// that the source is unavailable and nothing worse.
func (s *state) survive() {
	if fault := recover(); fault != nil {
		s.discard()
		s.log.Error("reporting to rollcall has stopped for good", "panic", fault, "stack", string(debug.Stack()))
	}
}

func (s *state) end() {
	s.stop()
	s.tracker = nil
}

func (s *state) discard() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.end()
}

// warn logs each message at most every few minutes.
func (s *state) warn(message string, attributes ...any) {
	if last, known := s.warned.Load(message); !known || time.Since(last.(time.Time)) > 5*time.Minute {
		s.warned.Store(message, time.Now())
		s.log.Warn(message, attributes...)
	}
}

func (s *state) keepTime(ctx context.Context) {
	for {
		select {
		case now := <-time.After(time.Second):
			s.update(func(t *track.Tracker) { t.Tick(now) })
		case <-ctx.Done():
			return
		}
	}
}

func (s *state) Changes(everything bool) (changes track.Changes) {
	s.update(func(t *track.Tracker) { changes = t.Changes(everything) })
	return changes
}

func (s *state) AckState(proxy string) (ackState track.AckState, known bool) {
	s.update(func(t *track.Tracker) { ackState, known = t.AckState(proxy) })
	return ackState, known
}
