package console

import (
	"context"
	"crypto/subtle"
	"fmt"
	"net/http"
	"time"
)

// notice is how a form has fared.
type notice struct {
	// Kind is a class of the style sheet.
	Kind, Text, Time, Back string
}

// The kinds of notice. A form keeps what was typed unless it is done.
const (
	kindDone    = "done"
	kindRefused = "warning"
	// kindMind is for what was done, and has not had the effect that one would expect.
	kindMind = "done info"
	// kindNeedless is for what was so already.
	kindNeedless = "info"
	// kindDoubt is for a write that may have left the plant otherwise than was meant.
	kindDoubt = "critical"
)

func done(format string, args ...any) notice {
	return notice{Kind: kindDone, Text: fmt.Sprintf(format, args...)}
}

func refused(format string, args ...any) notice {
	return notice{Kind: kindRefused, Text: fmt.Sprintf(format, args...)}
}

// failure words an error. After a timeout it does not claim that nothing was done.
func (v *visit) failure(err error) notice {
	why := forPeople(err.Error(), v.client.Plant.Timezone)
	if isLate(err) {
		return refused("It is not known whether that was done: %s", why)
	}
	return refused("%s", capital(why))
}

// unless returns n, unless there is an error to tell of.
func (v *visit) unless(err error, n notice) notice {
	if err != nil {
		return v.failure(err)
	}
	return n
}

// sender returns who has sent a form. If that is nobody, it has answered.
func (c *console) sender(w http.ResponseWriter, r *http.Request) *visit {
	if err := r.ParseForm(); err != nil {
		writeHTML(w, http.StatusBadRequest, "answer", refused("Nothing was done, because the form cannot be read: %v", err))
		return nil
	}
	v := c.visitor(r)
	if v == nil {
		c.askToLogIn(w, http.StatusUnauthorized, loginForm{Back: local(r.PostForm.Get("back")), Problem: "Nothing was done, because your session has ended. Log in, and do it again."})
		return nil
	}
	if subtle.ConstantTimeCompare([]byte(r.PostForm.Get("token")), []byte(v.formToken())) != 1 {
		writeHTML(w, http.StatusForbidden, "answer", refused("Nothing was done, because the form is not from this login. This browser is now logged in as %s.", v.Person))
		return nil
	}
	return v
}

// act carries out a form, and answers with a page that has only its notice. console.js shows that in place.
func (c *console) act(f form) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := c.sender(w, r)
		if v == nil {
			return
		}
		if v.Screen {
			writeHTML(w, http.StatusForbidden, "answer", refused("Nothing was done, because this screen is logged in only to look."))
			return
		}
		// The same form twice at once is a double tap. It is carried out once, also if the first sender leaves.
		result, _, _ := c.forms.Do(v.Person+" "+r.URL.Path+" "+r.PostForm.Encode(), func() (any, error) {
			return f.do(context.WithoutCancel(v.Context()), v), nil
		})
		n := result.(notice)
		n.Time, n.Back = time.Now().In(v.client.Plant.Timezone).Format(time.TimeOnly), local(r.PostForm.Get("back"))
		writeHTML(w, http.StatusOK, "answer", n)
	})
}
