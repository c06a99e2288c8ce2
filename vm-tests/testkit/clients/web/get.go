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
	request, err := http.NewRequest("GET", url, nil)
	if err != nil {
		return err
	}
	if token := os.Getenv("TOKEN"); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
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
