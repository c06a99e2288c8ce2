// Usage: get URL
//
// Prints a page. Built without cgo, it uses Go's own resolver.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
)

func get(url string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

func main() {
	if err := get(os.Args[1]); err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}
